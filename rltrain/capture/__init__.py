"""Recording a torch function once, to replay it without Python."""
