"""Series whose β changes in time: simulating them, and finding β(t) and its time scale."""
