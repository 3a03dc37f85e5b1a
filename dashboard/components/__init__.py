"""The Streamlit widgets and layouts that pages are made of."""
