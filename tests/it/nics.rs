//! Which network adapter a rank gets, and the variables that say so.
