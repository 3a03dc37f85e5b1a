"""Ad auctions: the simulated market, a campaign's state, bid shading and auction clearing."""
