//! Where a table or a partition lives.

use std::fmt;

use crate::error::{Error, Result, bail};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    File,
    S3,
    Oss,
    Gcs,
    AzureBlob,
    AzureDataLake,
}

/// Two spellings of one directory, such as `s3a://b/t/` and `s3://b/t`, are equal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    pub scheme: Scheme,
    /// The bucket, or `container@host`. Empty on a disk.
    pub authority: String,
    /// With no slash at either end. It is never percent-decoded.
    pub path: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    /// With its path below the root.
    Inside(String),
    /// In the same bucket, or on the same machine's disks.
    Outside(Location),
    /// It cannot be checked.
    Unknown,
}

impl Location {
    pub fn parse(text: &str) -> Result<Self> {
        let Some((scheme, rest)) = text.split_once(":/").filter(|(scheme, _)| !scheme.contains('/')) else {
            if text.is_empty() {
                bail!(Invalid, "the location is empty. Give an absolute path, or a URL such as s3://bucket/table.");
            }
            return Self::local(std::path::Path::new(text));
        };
        let scheme = match scheme.to_ascii_lowercase().as_str() {
            "file" => {
                let path = rest.strip_prefix("/localhost/").unwrap_or(rest);
                return Self::local(&std::path::Path::new("/").join(path));
            }
            "s3" | "s3a" | "s3n" => Scheme::S3,
            "oss" => Scheme::Oss,
            "gs" | "gcs" => Scheme::Gcs,
            "az" | "wasb" | "wasbs" => Scheme::AzureBlob,
            "abfs" | "abfss" => Scheme::AzureDataLake,
            other => bail!(
                Unsupported,
                "{other}:// locations are not supported. lakemend lists local disks, s3://, oss://, gs://, \
                 wasbs:// and abfss://; it has no HDFS client."
            ),
        };
        let rest = rest.strip_prefix('/').unwrap_or(rest);
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let is_azure = matches!(scheme, Scheme::AzureBlob | Scheme::AzureDataLake);
        let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_') || (is_azure && c == '@');
        if authority.is_empty() || !authority.chars().all(allowed) {
            // The text is not repeated: people put keys before the bucket.
            bail!(Invalid, "the location has no valid bucket name. Write it as s3://bucket/path, with no credentials.");
        }
        Ok(Self { scheme, authority: authority.to_owned(), path: path.trim_end_matches('/').to_owned() })
    }

    pub fn local(path: &std::path::Path) -> Result<Self> {
        let absolute = std::path::absolute(path).map_err(|error| Error::io(path.display(), &error))?;
        let Some(text) = absolute.to_str() else { bail!(Invalid, "the path {} is not UTF-8", path.display()) };
        Ok(Self { scheme: Scheme::File, authority: String::new(), path: text.trim_matches('/').to_owned() })
    }

    /// Whether `other` is this directory or lies under it.
    pub fn contains(&self, other: &Self) -> bool {
        let below = |rest: &str| rest.is_empty() || rest.starts_with('/') || self.path.is_empty();
        self.same_store(other) && other.path.strip_prefix(&self.path).is_some_and(below)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(other) || other.contains(self)
    }

    /// Where a location that a catalog holds lies, as seen from this root.
    pub fn place_of(&self, text: &str) -> Place {
        let path = match text.split_once(':') {
            Some((scheme, rest)) if !scheme.contains('/') => rest.strip_prefix("//").unwrap_or(rest),
            _ if text.starts_with('/') => text,
            _ => return Place::Unknown,
        };
        let path = path.strip_suffix('/').unwrap_or(path);
        // Some readers tidy such a path and others do not, so no one listing shows that it is gone.
        let is_untidy = path.split('/').skip(1).any(|part| matches!(part, "" | "." | ".."));
        let names_a_host = self.scheme == Scheme::File && !path.starts_with('/');
        match Self::parse(text) {
            Ok(location) if is_untidy || names_a_host || !self.same_store(&location) => Place::Unknown,
            Ok(location) if self.contains(&location) => {
                Place::Inside(location.path[self.path.len()..].trim_start_matches('/').to_owned())
            }
            Ok(location) => Place::Outside(location),
            Err(_) => Place::Unknown,
        }
    }

    fn same_store(&self, other: &Self) -> bool {
        self.scheme == other.scheme && self.authority == other.authority
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.scheme {
            Scheme::File => return write!(f, "/{}", self.path),
            Scheme::S3 => "s3",
            Scheme::Oss => "oss",
            Scheme::Gcs => "gs",
            Scheme::AzureBlob => "wasbs",
            Scheme::AzureDataLake => "abfss",
        };
        f.write_str(&join(&format!("{scheme}://{}", self.authority), &self.path))
    }
}

/// Whether two locations from a catalog lead to one directory.
pub fn is_same_place(left: &str, right: &str) -> bool {
    let is_root = |root: &Location, text| root.place_of(text) == Place::Inside(String::new());
    left == right || Location::parse(left).is_ok_and(|root| is_root(&root, left) && is_root(&root, right))
}

/// A location as its owner spells it, and a path below it.
pub fn join(location: &str, path: &str) -> String {
    if path.is_empty() { location.to_owned() } else { format!("{}/{path}", location.trim_end_matches('/')) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Location {
        Location::parse(text).unwrap()
    }

    #[test]
    fn spellings_of_one_directory_are_equal() {
        assert_eq!(at("s3a://b/t/"), at("S3://b/t"));
        assert_eq!([at("file:/a/b"), at("file:///a//b/"), at("/a/./b")], [at("/a/b"), at("/a/b"), at("/a/b")]);
    }

    #[test]
    fn a_longer_name_is_not_inside_a_shorter_one() {
        assert!(at("s3://b/t").contains(&at("s3://b/t/x")) && at("s3://b").contains(&at("s3://b/t")));
        assert!(!at("s3://b/t").overlaps(&at("s3://b/t2")) && !at("s3://b/t").overlaps(&at("s3://c/t")));
    }

    #[test]
    fn only_a_tidy_location_in_the_roots_own_store_can_be_checked() {
        let (bucket, disk) = (at("s3://b/t"), at("/t"));
        let inside = Place::Inside("dt=1".to_owned());
        assert_eq!([bucket.place_of("s3n://b/t/dt=1/"), disk.place_of("file:/t/dt=1")], [inside.clone(), inside]);
        assert_eq!(bucket.place_of("s3a://b/t2"), Place::Outside(at("s3://b/t2")));
        assert_eq!(disk.place_of("file:///u/a:b"), Place::Outside(at("/u/a:b")));
        for text in
            ["s3://c/t/x", "s3://b/t//x", "s3://b//t", "s3://b/t/x//", "s3://b/t/../u", "hdfs://n/t", "/t/x", ""]
        {
            assert_eq!(bucket.place_of(text), Place::Unknown, "{text}");
        }
        for text in ["file:/t//x", "file://host/t/x", "t/x", "s3://b/t"] {
            assert_eq!(disk.place_of(text), Place::Unknown, "{text}");
        }
    }

    #[test]
    fn credentials_in_a_location_are_refused_and_not_repeated() {
        let error = Location::parse("s3://key:hunter2@b/t").unwrap_err();
        assert!(!error.message.contains("hunter2"));
    }
}
