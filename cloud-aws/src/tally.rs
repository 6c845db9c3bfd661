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

use crate::cloud::CallTally;

/// EC2's, Route 53's and S3's words for it. Route 53's comes with status 400.
const THROTTLED: [&str; 3] = [
    "<Code>RequestLimitExceeded<",
    "<Code>Throttling<",
    "<Code>SlowDown<",
];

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
        let body = response
            .body()
            .bytes()
            .filter(|_| !response.status().is_success())
            .map(String::from_utf8_lossy)
            .unwrap_or_default();
        if THROTTLED.iter().any(|code| body.contains(code)) {
            self.tally
                .send_modify(|tally| tally.entry(self.service).or_default().throttled += 1);
        }
        Ok(())
    }
}
