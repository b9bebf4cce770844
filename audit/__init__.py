"""The LD_AUDIT module, and the launcher that prepares a process's environment for it."""
