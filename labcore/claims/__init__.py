"""The papers' claims as stored sweeps, and verdicts computed from their runs."""
