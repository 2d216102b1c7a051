"""Tables, figures and HTML pages for a results directory."""
