"""Opens a study: folds, pools, learners, measurements. It holds no opinion and draws nothing."""
