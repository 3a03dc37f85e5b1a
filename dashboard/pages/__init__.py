"""One thin Streamlit script per page."""
