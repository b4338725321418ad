//! Sends statements before the earlier ones are answered, so that neither side waits for the other.

use std::collections::VecDeque;
use std::pin::Pin;

use etl_fetch::Result;
use futures_util::future::{MaybeDone, maybe_done};
use futures_util::poll;

const MOST: usize = 8;

/// The statements run in the order in which they are added. Each must have been prepared.
pub struct InFlight<F: Future>(VecDeque<Pin<Box<MaybeDone<F>>>>);

impl<T, F: Future<Output = Result<T>>> InFlight<F> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    pub async fn add(&mut self, statement: F) -> Result<()> {
        let mut statement = Box::pin(maybe_done(statement));
        // A statement is queued when first polled, so this keeps them in order.
        let _ = poll!(&mut statement);
        self.0.push_back(statement);
        self.wait_until(MOST).await.map(drop)
    }

    /// Gives the last answer, if any statement was added.
    pub async fn finish(mut self) -> Result<Option<T>> {
        self.wait_until(0).await
    }

    async fn wait_until(&mut self, left: usize) -> Result<Option<T>> {
        let mut last = None;
        for mut statement in self.0.drain(..self.0.len().saturating_sub(left)) {
            statement.as_mut().await;
            last = statement.as_mut().take_output().transpose()?;
        }
        Ok(last)
    }
}
