"""Graph kernels: how alike two circuits of one learner are."""
