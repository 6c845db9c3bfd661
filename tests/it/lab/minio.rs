//! The servers of object stores, which the agents find through their variables.

use super::{Lab, Node, Output};

impl Lab {
    pub fn start_minio(&self) {
        Output::of(&mut self.command(&["minio"]), b"").expect_code(0);
    }

    /// Its tokens come from the simulated Azure.
    pub fn start_azurite(&self) {
        self.script(&["azurite"]);
    }

    /// Its tokens come from the simulated GCE.
    pub fn start_gcs(&self) {
        self.script(&["gcs"]);
    }
}

impl Node {
    /// Runs `aws s3api` against the lab's MinIO.
    #[track_caller]
    pub fn s3api(&self, arguments: &str) -> String {
        self.sh(&format!(
            "AWS_ACCESS_KEY_ID=$S3_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY=$S3_SECRET_ACCESS_KEY \
             aws --region us-east-1 --endpoint-url $S3_ENDPOINT --output text s3api {arguments}"
        ))
    }

    /// Each object is kept for a day, and nobody can shorten that.
    pub fn create_locked_bucket(&self, bucket: &str) {
        self.s3api(&format!(
            "create-bucket --bucket {bucket} --object-lock-enabled-for-bucket"
        ));
        self.s3api(&format!(
            "put-object-lock-configuration --bucket {bucket} --object-lock-configuration \
             'ObjectLockEnabled=Enabled,Rule={{DefaultRetention={{Mode=COMPLIANCE,Days=1}}}}'"
        ));
    }
}
