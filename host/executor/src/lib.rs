//! Runs the core's effects concurrently, each within its deadline, and hands their outcomes back. It never knows why
//! an effect was asked for.

mod calls;
mod driver;
mod heartbeat;

pub use calls::Executor;
pub use driver::drive;
pub use heartbeat::Heartbeat;
