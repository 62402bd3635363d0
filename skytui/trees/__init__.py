"""Lists, stores and sends file trees. Clients, the engine and the agent share it, so it is plain Python 3.8."""
