"""Graph kernels: how alike two circuits of one model are."""
