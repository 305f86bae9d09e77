"""How results depend on K, ε, r and the kernel."""
