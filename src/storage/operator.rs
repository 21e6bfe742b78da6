//! Builds an OpenDAL operator for a bucket from options under Paimon's names.

use opendal::Operator;

use super::{Location, Options, Scheme};
use crate::error::{Error, Result, bail, err};

/// An option's name after its prefix, and OpenDAL's name for it.
type Names = [(&'static str, &'static str)];

pub const S3_OPTIONS: &Names = &[
    ("endpoint", "endpoint"),
    ("region", "region"),
    ("endpoint.region", "region"),
    ("access-key", "access_key_id"),
    ("access.key", "access_key_id"),
    ("secret-key", "secret_access_key"),
    ("secret.key", "secret_access_key"),
    ("session.token", "session_token"),
    ("path-style-access", "path_style"),
    ("path.style.access", "path_style"),
    ("anonymous", "skip_signature"),
    ("assumed.role.arn", "role_arn"),
    ("assumed.role.externalId", "external_id"),
    ("assumed.role.session.name", "role_session_name"),
];
const OSS_OPTIONS: &Names = &[
    ("endpoint", "endpoint"),
    ("accessKeyId", "access_key_id"),
    ("accessKeySecret", "access_key_secret"),
    ("securityToken", "security_token"),
    ("addressing-style", "addressing_style"),
];
const GCS_OPTIONS: &Names = &[
    ("endpoint", "endpoint"),
    ("credential", "credential"),
    ("credential-path", "credential_path"),
    ("service-account", "service_account"),
    ("token", "token"),
    ("allow-anonymous", "skip_signature"),
    ("disable-vm-metadata", "disable_vm_metadata"),
    ("disable-config-load", "disable_config_load"),
];
const AZURE_OPTIONS: &Names = &[
    ("endpoint", "endpoint"),
    ("account-name", "account_name"),
    ("account-key", "account_key"),
    ("sas-token", "sas_token"),
    ("client-id", "client_id"),
    ("client-secret", "client_secret"),
    ("tenant-id", "tenant_id"),
];

pub fn build(location: &Location, options: &Options) -> Result<Operator> {
    let bucket = ("bucket".to_owned(), location.authority.clone());
    let operator = match location.scheme {
        Scheme::S3 => Operator::from_iter::<opendal_service_s3::S3>(s3_settings(options)?.into_iter().chain([bucket])),
        Scheme::Oss => {
            let settings = translate(options, &["fs.oss."], OSS_OPTIONS);
            if !settings.contains_key("endpoint") {
                bail!(Refused, "OSS needs an endpoint. Set the catalog option fs.oss.endpoint.");
            }
            Operator::from_iter::<opendal_service_oss::Oss>(settings.into_iter().chain([bucket]))
        }
        Scheme::Gcs => {
            let settings = translate(options, &["fs.gs.", "fs.gcs.", "gs.", "gcs."], GCS_OPTIONS);
            Operator::from_iter::<opendal_service_gcs::Gcs>(settings.into_iter().chain([bucket]))
        }
        Scheme::AzureBlob => {
            Operator::from_iter::<opendal_service_azblob::Azblob>(azure_settings(location, options, "container")?)
        }
        Scheme::AzureDataLake => {
            Operator::from_iter::<opendal_service_azdls::Azdls>(azure_settings(location, options, "filesystem")?)
        }
        Scheme::File => bail!(Internal, "{location} is not in an object store"),
    };
    operator.map_err(|error| Error::from(&error).context(format!("cannot open {location}")))
}

/// A later prefix beats an earlier one.
fn translate(options: &Options, prefixes: &[&str], names: &Names) -> Options {
    let named =
        prefixes.iter().flat_map(|prefix| names.iter().map(move |(ours, theirs)| (format!("{prefix}{ours}"), theirs)));
    let plain = |value: &String| {
        let is_flag = value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false");
        if is_flag { value.to_ascii_lowercase() } else { value.clone() }
    };
    named.filter_map(|(ours, theirs)| Some(((*theirs).to_owned(), plain(options.get(&ours)?)))).collect()
}

pub fn is_instance_metadata_disabled() -> bool {
    std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"))
}

fn s3_settings(options: &Options) -> Result<Options> {
    let mut settings = translate(options, &["fs.s3a.", "s3a.", "s3."], S3_OPTIONS);
    let path_style = settings.remove("path_style").is_some_and(|value| value == "true");
    settings.insert("enable_virtual_host_style".to_owned(), (!path_style).to_string());
    let from_environment = ["AWS_REGION", "AWS_DEFAULT_REGION"].iter().find_map(|name| std::env::var(name).ok());
    // Servers other than Amazon's mostly have no regions, and accept this one.
    let fallback = from_environment.or_else(|| settings.contains_key("endpoint").then(|| "us-east-1".to_owned()));
    let region = settings.remove("region").or(fallback);
    let region =
        region.ok_or_else(|| err!(Refused, "S3 needs a region. Set the catalog option s3.region, or AWS_REGION."))?;
    settings.insert("region".to_owned(), region);
    if is_instance_metadata_disabled() {
        settings.insert("disable_ec2_metadata".to_owned(), "true".to_owned());
    }
    Ok(settings)
}

fn azure_settings(location: &Location, options: &Options, container_setting: &str) -> Result<Options> {
    let mut settings = translate(options, &["fs.azure.", "azure."], AZURE_OPTIONS);
    let (container, host) = location.authority.split_once('@').unwrap_or((&location.authority, ""));
    settings.insert(container_setting.to_owned(), container.to_owned());
    if let Some((account, _)) = host.split_once('.') {
        settings.entry("account_name".to_owned()).or_insert_with(|| account.to_owned());
        settings.entry("endpoint".to_owned()).or_insert_with(|| format!("https://{host}"));
    }
    if !settings.contains_key("endpoint") {
        bail!(
            Refused,
            "{location} names no account. Write container@account.blob.core.windows.net, or set azure.endpoint."
        );
    }
    Ok(settings)
}
