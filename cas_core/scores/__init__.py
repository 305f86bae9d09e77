"""CAS, drift, other scores, uncertainty and the back-test: arrays in, numbers out."""
