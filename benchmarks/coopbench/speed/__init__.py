"""Times every interface and learner, and compares them with the installed peers."""
