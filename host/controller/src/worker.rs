//! A thread that owns a value, and works on it for others in turn.

use muster_model::{Refusal, RefusalCode};
use std::io;
use std::sync::mpsc;
use tokio::sync::oneshot;

pub type Task<T> = Box<dyn FnOnce(&mut T) + Send>;

/// Its queue is as long as the number of callers, since each waits for its answer.
pub struct Worker<T>(mpsc::Sender<Task<T>>);

impl<T> Clone for Worker<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// For when the thread that was to answer has gone.
pub fn stopping<E>(_: E) -> Refusal {
    RefusalCode::Unavailable.because("the controller is stopping")
}

impl<T: Send + 'static> Worker<T> {
    pub fn start(name: &str, mut value: T) -> io::Result<Self> {
        let (sender, tasks) = mpsc::channel::<Task<T>>();
        std::thread::Builder::new()
            .name(name.into())
            .spawn(move || tasks.into_iter().for_each(|task| task(&mut value)))?;
        Ok(Self(sender))
    }

    pub fn tell(&self, task: impl FnOnce(&mut T) + Send + 'static) {
        // The thread outlives every sender, unless the process is ending.
        let _ = self.0.send(Box::new(task));
    }

    /// Await the answer, or block on it.
    pub fn ask<A: Send + 'static>(
        &self,
        task: impl FnOnce(&mut T) -> A + Send + 'static,
    ) -> oneshot::Receiver<A> {
        let (reply, answer) = oneshot::channel();
        self.tell(|value| drop(reply.send(task(value))));
        answer
    }
}
