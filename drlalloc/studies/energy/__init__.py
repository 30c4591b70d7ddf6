"""Energy-aware scheduling of DAG jobs, after DRL-Cloud (Cheng, Li and Nazarian 2018)."""
