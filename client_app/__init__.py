"""The ClientApp: it answers the server from one client's folder."""
