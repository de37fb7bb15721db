//! The controller as a state machine.
