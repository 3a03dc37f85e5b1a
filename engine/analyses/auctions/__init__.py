"""The replay of logged auctions."""
