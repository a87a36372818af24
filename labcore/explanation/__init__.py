"""Why a run forgot a task, in sentences computed from what is stored of it."""
