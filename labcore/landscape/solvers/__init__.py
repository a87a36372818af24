"""Algorithms that need only Hessian-vector products: eigenpairs, traces and densities."""
