"""Graph kernels, which say how alike two circuits of one model are."""
