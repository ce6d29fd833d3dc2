//! The worker's only way out: grants, their authority and their receipts.
