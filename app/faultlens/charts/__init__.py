"""Is the process out of control, and which measurements moved?"""
