"""Child processes, which never outlive this one, and this process's own limits and signals."""
