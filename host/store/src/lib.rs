//! The controller's durable state, in sled.
