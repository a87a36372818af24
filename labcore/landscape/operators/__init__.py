"""Derivatives of the loss: Hessian-vector products, and traces in closed form."""
