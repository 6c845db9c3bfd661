//! Counting the SDK's requests, and those that are throttled.

use aws_sdk_ec2::{
    config::{
        ConfigBag, Intercept, RuntimeComponents,
        interceptors::{
            AfterDeserializationInterceptorContextRef, BeforeTransmitInterceptorContextRef,
        },
    },
    error::BoxError,
};
use kubeboot_store::CallTally;

/// EC2's and Route 53's error codes for throttling. Route 53's comes with status 400.
const THROTTLED: [&str; 2] = ["<Code>RequestLimitExceeded<", "<Code>Throttling<"];

/// Counts one client's requests under the name of its service.
#[derive(Debug)]
pub struct Counter {
    pub service: &'static str,
    pub tally: CallTally,
}

impl Intercept for Counter {
    fn name(&self) -> &'static str {
        "kubeboot counter"
    }

    fn read_before_transmit(
        &self,
        _: &BeforeTransmitInterceptorContextRef,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        self.tally
            .send_modify(|tally| tally.entry(self.service).or_default().sent += 1);
        Ok(())
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response();
        if response.status().is_success() {
            return Ok(());
        }
        let body = String::from_utf8_lossy(response.body().bytes().unwrap_or_default());
        if THROTTLED.iter().any(|code| body.contains(code)) {
            self.tally
                .send_modify(|tally| tally.entry(self.service).or_default().throttled += 1);
        }
        Ok(())
    }
}
