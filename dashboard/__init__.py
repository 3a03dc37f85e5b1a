"""The Streamlit pages, their charts and the HTML report."""
