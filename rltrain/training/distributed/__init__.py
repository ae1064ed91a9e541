"""Playing in other threads, processes and machines, each with its own copy of the policy."""
