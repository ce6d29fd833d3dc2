//! The copy of the checkout, and taking its changes back.
