//! A loop in the form that both the agent and a dry run take.

use futures::{FutureExt, future::BoxFuture};
use tokio_util::task::TaskTracker;

use crate::{
    host::HostWriter,
    reconcile::{Driver, Executor, Planner, Report, Subject, preview},
};

/// What executors are made from. Only a running agent has one.
#[derive(Clone)]
pub struct Runtime {
    pub writer: HostWriter,
    pub driver: Driver,
    /// The agent waits for these as it stops.
    pub tasks: TaskTracker,
}

/// A planner, and the means to make its executor.
pub struct Loop(Box<dyn Runnable>);

impl Loop {
    /// `executor` is called only if the agent runs this loop, so a dry run builds no writer.
    pub fn new<P: Planner, E: Executor<P::Action>>(
        subject: Subject,
        planner: P,
        executor: impl FnOnce(&mut P, &Runtime) -> E + Send + 'static,
    ) -> Self {
        Self(Box::new(Parts {
            subject,
            planner,
            executor,
        }))
    }

    /// Plans once.
    pub fn preview(self) -> BoxFuture<'static, Report> {
        self.0.preview()
    }

    /// Runs until the runtime's driver is stopped.
    pub fn run(self, runtime: &Runtime) -> BoxFuture<'static, ()> {
        self.0.run(runtime)
    }
}

/// Hides the types of a loop's planner and executor, so that one list can hold every loop.
trait Runnable: Send {
    fn preview(self: Box<Self>) -> BoxFuture<'static, Report>;
    fn run(self: Box<Self>, runtime: &Runtime) -> BoxFuture<'static, ()>;
}

/// The arguments of [`Loop::new`].
struct Parts<P, F> {
    subject: Subject,
    planner: P,
    executor: F,
}

impl<P, E, F> Runnable for Parts<P, F>
where
    P: Planner,
    E: Executor<P::Action>,
    F: FnOnce(&mut P, &Runtime) -> E + Send + 'static,
{
    fn preview(mut self: Box<Self>) -> BoxFuture<'static, Report> {
        async move { preview(&self.subject, &mut self.planner).await }.boxed()
    }

    fn run(mut self: Box<Self>, runtime: &Runtime) -> BoxFuture<'static, ()> {
        let executor = (self.executor)(&mut self.planner, runtime);
        let driver = runtime.driver.clone();
        driver.run(self.subject, self.planner, executor).boxed()
    }
}
