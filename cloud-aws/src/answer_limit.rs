//! A limit on what the AWS SDK reads into memory. It has none of its own.

use aws_sdk_ec2::{
    config::{
        ConfigBag, Intercept, RuntimeComponents,
        interceptors::BeforeDeserializationInterceptorContextMut,
    },
    error::BoxError,
};
use aws_smithy_types::body::SdkBody;
use http_body_util::{BodyExt, LengthLimitError, Limited};

/// A page of 500 volumes, each with the 50 longest tags that EC2 allows, is about 11 MiB.
const MAX_ANSWER_MIB: usize = 32;

/// Fails a call whose answer is larger than any that AWS gives.
#[derive(Debug)]
pub struct AnswerLimit;

impl Intercept for AnswerLimit {
    fn name(&self) -> &'static str {
        "answer limit"
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response_mut();
        let body = Limited::new(response.take_body(), MAX_ANSWER_MIB << 20).map_err(name_limit);
        *response.body_mut() = SdkBody::from_body_1_x(body);
        Ok(())
    }
}

fn name_limit(error: BoxError) -> BoxError {
    if error.is::<LengthLimitError>() {
        return format!("an answer larger than the limit of {MAX_ANSWER_MIB} MiB").into();
    }
    error
}
