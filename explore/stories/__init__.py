"""DynToM stories: their type, their readers and workspaces."""
