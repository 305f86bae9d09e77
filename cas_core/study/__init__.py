"""Opens a study: folds, pools, models, measurements. It holds no opinion and draws nothing."""
