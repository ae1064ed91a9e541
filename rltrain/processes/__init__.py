"""Other processes, which never outlive this one."""
