"""Python's warning filters are the whole process's. Two threads that change and restore them must take turns."""

import threading

WARNING_FILTERS = threading.RLock()
