//! A folder in each kind of store, on loopback: on a real server where one can be installed, else on a mock.

mod relay;
mod servers;
mod vendor;
mod vendor_apis;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use chrono::{TimeDelta, Utc};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Cluster, Folder, quote};
pub use relay::{Mishap, Relay};
pub use servers::{AZURE_SAS, KEYS, PASSWORD, azurite_with_oauth, pgbouncer};
pub use vendor::{SERVICE_ACCOUNT, Vendor};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// SeaweedFS.
    S3,
    /// Azurite.
    Azure,
    /// ProFTPD, which has MLSD, and lets a user in only twice at a time.
    Ftp,
    /// ProFTPD, with TLS from the first byte.
    ImplicitFtps,
    /// vsftpd, which has no MLSD.
    Ftps,
    /// OpenSSH, with a key.
    Sftp,
    /// ProFTPD, with a password.
    PasswordSftp,
    Gcs,
    Drive,
    SharedDrive,
    OneDrive,
    SharePoint,
    Box,
    Dropbox,
}

pub type Options = Vec<(&'static str, String)>;

enum Files {
    /// The port, and the target of a request with `{}` for a file's name.
    Bucket(u16, String),
    Folder(Folder),
    Mock(Arc<Vendor>),
}

pub struct Site {
    pub kind: Kind,
    /// Of the folder, with a slash at its end. Beside it is `outside.csv`.
    pub url: String,
    pub server: Options,
    /// The last one is the secret.
    pub mapping: Options,
    /// All that pg_etl fetches goes through it, but for the transfers of FTP over TLS.
    pub relay: Relay,
    files: Files,
    clock: AtomicU32,
}

pub fn encode(path: &str) -> String {
    let plain = const { &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_') };
    utf8_percent_encode(path, plain).to_string()
}

impl Site {
    pub fn new(kind: Kind, cluster: &Cluster) -> Site {
        let (relay, name) = (Relay::default(), cluster.unique("site").replace('_', "-"));
        let at = |port| format!("127.0.0.1:{}", relay.to(port));
        let login = |user: &str| vec![("user", user.into()), ("password", PASSWORD.into())];
        let on_disk = |scheme, port, server, mapping| {
            let folder = cluster.folder();
            (format!("{scheme}://{}{folder}/in/", at(port)), server, mapping, Files::Folder(folder))
        };
        let trust = || ("sslrootcert", KEYS.folder.path("tls.crt"));
        let (url, server, mapping, files) = match kind {
            Kind::S3 => (
                format!("s3://lake/{name}/in/"),
                vec![("endpoint", format!("http://{}", at(servers::SEAWEED.port)))],
                vec![("access_key_id", "reader".into()), ("secret_access_key", PASSWORD.into())],
                Files::Bucket(servers::SEAWEED.port, format!("/lake/{name}/{{}}")),
            ),
            Kind::Azure => (
                format!("azure://acme/lake/{name}/in/"),
                vec![("endpoint", format!("http://{}/acme", at(servers::AZURITE.port)))],
                vec![("account_key", servers::AZURE_KEY.into())],
                Files::Bucket(servers::AZURITE.port, format!("/acme/lake/{name}/{{}}?{AZURE_SAS}")),
            ),
            Kind::Ftp => on_disk("ftp", servers::PROFTPD.port, vec![], login(&servers::ftp_user())),
            Kind::ImplicitFtps => {
                let server = vec![trust(), ("implicit_tls", "true".into())];
                on_disk("ftps", servers::PROFTPD.others[0], server, login(&servers::ftp_user()))
            }
            Kind::Ftps => on_disk("ftps", servers::VSFTPD.port, vec![trust()], login("anonymous")),
            Kind::Sftp => {
                let mapping = vec![("user", "ana".into()), ("private_key", KEYS.read("user_key"))];
                on_disk("sftp", servers::OPENSSH.port, vec![("host_key", KEYS.fingerprint())], mapping)
            }
            Kind::PasswordSftp => {
                let server = vec![("host_key", KEYS.read("rsa_key.pub"))];
                on_disk("sftp", servers::PROFTPD.others[1], server, login(&servers::ftp_user()))
            }
            _ => {
                let (vendor, url, server, mapping) = Vendor::start(kind, &relay);
                (url.into(), server, mapping, Files::Mock(vendor))
            }
        };
        let site = Site { kind, url, server, mapping, relay, files, clock: AtomicU32::new(0) };
        site.write("outside.csv", b"id,v\n0,outside\n");
        site.put(".keep", "");
        site
    }

    /// Makes the connection `site`, for every role.
    pub fn connection(&self) -> String {
        let list = |options: &Options| {
            options.iter().map(|(name, value)| format!("{name} {}", quote(value))).collect::<Vec<_>>().join(", ")
        };
        let server = list(&[vec![("url", self.url.clone())], self.server.clone()].concat());
        format!(
            "CREATE SERVER site FOREIGN DATA WRAPPER etl OPTIONS ({server}); GRANT USAGE ON FOREIGN SERVER site TO PUBLIC; \
             CREATE USER MAPPING FOR PUBLIC SERVER site OPTIONS ({});",
            list(&self.mapping)
        )
    }

    /// Writes a file that is no older than the last one, and less than an hour old.
    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) -> &Site {
        self.write(&format!("in/{name}"), content.as_ref());
        self
    }

    fn write(&self, path: &str, content: &[u8]) {
        let time =
            Utc::now() - TimeDelta::minutes(50) + TimeDelta::seconds(self.clock.fetch_add(1, Ordering::Relaxed).into());
        match &self.files {
            Files::Bucket(port, target) => servers::change("PUT", *port, &target.replace("{}", &encode(path)), content),
            Files::Folder(folder) => drop(folder.write_at(path, &time.format("%F %T").to_string(), content)),
            Files::Mock(vendor) => vendor.put(path, content, time),
        }
    }

    pub fn remove(&self, name: &str) {
        let path = format!("in/{name}");
        match &self.files {
            Files::Bucket(port, target) => servers::change("DELETE", *port, &target.replace("{}", &encode(&path)), b""),
            Files::Folder(folder) => folder.remove(&path),
            Files::Mock(vendor) => vendor.state().files.retain(|file| file.path != path),
        }
    }

    /// What an FTP or SFTP server serves. The site's files are in its folder `in`.
    pub fn folder(&self) -> &Folder {
        if let Files::Folder(folder) = &self.files { folder } else { panic!("{:?} has no folder", self.kind) }
    }

    pub fn vendor(&self) -> &Vendor {
        if let Files::Mock(vendor) = &self.files { vendor } else { panic!("{:?} is no mock", self.kind) }
    }
}

/// The S3 server, with no relay in between.
pub fn s3_endpoint(has_tls: bool) -> String {
    match has_tls {
        true => format!("https://127.0.0.1:{}", servers::SEAWEED.others[3]),
        false => format!("http://127.0.0.1:{}", servers::SEAWEED.port),
    }
}
