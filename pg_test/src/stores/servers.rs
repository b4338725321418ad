//! The real servers, which scripts/store_servers.sh installs. Each starts when it is first needed, listens on 127.0.0.1
//! alone, sends no telemetry, and ends with this process.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use openssl::ssl::{SslConnector, SslMethod};

use crate::{Cluster, Db, Folder};

pub const PASSWORD: &str = "hunter2-s3cret";
pub const AZURE_KEY: &str = "dGhlIGFjY291bnQga2V5IG9mIHRoZSB0ZXN0cw==";
/// Signed with that key for the account `acme`, until 2100.
pub const AZURE_SAS: &str = "sv=2019-02-02&ss=b&srt=sco&sp=rwdlc&se=2100-01-01T00%3A00%3A00Z&sig=zkijXgrqTamRDRN7kzuBwy1f1nM8CHXvS41vGzGUNVk%3D";
const FTP_USERS: u16 = 200;

fn installed(path: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let path = cache.join("pg_etl/servers").join(path);
    assert!(path.exists(), "{} is missing: run scripts/store_servers.sh", path.display());
    path
}

/// Below the ports that the kernel hands out, and those of clusters.
fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(10_000..19_000)));
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Keys and settings, in a folder of the user that the cluster runs as. Debian's servers run as that user too.
pub struct Keys {
    pub folder: Folder,
    user: String,
    owner: (u32, u32),
}

pub static KEYS: LazyLock<Keys> = LazyLock::new(|| {
    let cluster = Cluster::shared();
    let (folder, home) = (cluster.folder(), cluster.home.metadata().unwrap());
    let owner = (home.uid(), home.gid());
    chown(folder.to_string(), Some(owner.0), Some(owner.1)).unwrap();
    let mut keys = Keys { folder, user: String::new(), owner };
    keys.user = keys.run("id -un");
    keys.run(&format!(
        "ssh-keygen -q -t ed25519 -N '' -f host_key && ssh-keygen -q -t ecdsa -N '' -f other_key && \
         ssh-keygen -q -t ed25519 -N '' -f user_key && ssh-keygen -q -t rsa -b 2048 -m PEM -N '' -f rsa_key && \
         ssh-keygen -q -t rsa -b 2048 -a 1 -N {PASSWORD} -f locked_key && cat user_key.pub locked_key.pub >authorized && \
         openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -days 2 -subj /CN=test \
         -addext subjectAltName=IP:127.0.0.1"
    ));
    keys
});

impl Keys {
    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(self.folder.to_string()).uid(self.owner.0).gid(self.owner.1);
        command
    }

    fn run(&self, script: &str) -> String {
        let output = self.shell(script).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path(name)).unwrap()
    }

    /// Of OpenSSH's host key.
    pub fn fingerprint(&self) -> String {
        self.run("ssh-keygen -l -f host_key.pub").split(' ').nth(1).unwrap().into()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.folder.write(name, content);
        chown(&path, Some(self.owner.0), Some(self.owner.1)).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o700)).unwrap();
        path
    }

    /// That user may have no way into the cache folder.
    fn copy(&self, path: &str) -> String {
        self.copy_of("debian", path)
    }

    fn copy_of(&self, server: &str, path: &str) -> String {
        let (name, from) =
            (Path::new(path).file_name().unwrap().to_str().unwrap(), installed(&format!("{server}/{path}")));
        // A file that this process had open for writing could not be run while one of its children holds it.
        assert!(Command::new("install").arg(from).arg(self.folder.path(name)).status().unwrap().success());
        self.folder.path(name)
    }
}

pub struct Server {
    pub port: u16,
    pub others: Vec<u16>,
    _shell: Child,
}

/// `read` ends when our end of its input closes, however this process ends.
const UNTIL_WE_END: &str = r#""$@" </dev/null & read -r _; kill -KILL $!; rm -f $LITTER"#;

fn start(name: &str, mut shell: Command, arguments: &[&str], ports: &[u16], is_ready: impl Fn() -> bool) -> Server {
    let path = KEYS.folder.path(&format!("{name}.log"));
    let log = File::create(&path).unwrap();
    shell.arg(name).args(arguments).stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
    let (server, began) =
        (Server { port: ports[0], others: ports[1..].into(), _shell: shell.spawn().unwrap() }, Instant::now());
    while ports.iter().any(|port| TcpStream::connect(("127.0.0.1", *port)).is_err()) || !is_ready() {
        assert!(
            began.elapsed() < Duration::from_secs(60),
            "{name} does not start:\n{}",
            fs::read_to_string(&path).unwrap()
        );
        thread::sleep(Duration::from_millis(50));
    }
    server
}

/// In transaction mode, and handing out its connections in turn. Gives the URL by which `db` is reached through it.
pub fn pgbouncer(db: &Db) -> (Server, String) {
    let (port, Cluster { port: behind, password, .. }) = (free_port(), &**db.cluster());
    let users = KEYS.write("pooled_users", format!("\"{}\" \"{password}\"\n", db.user));
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={behind}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {users}\npool_mode = transaction\n\
         min_pool_size = 3\nserver_round_robin = 1\n"
    );
    let command = [KEYS.copy_of("pgbouncer", "usr/sbin/pgbouncer"), KEYS.write("pgbouncer.ini", settings)];
    let server = start("pgbouncer", KEYS.shell(UNTIL_WE_END), &[&command[0], &command[1]], &[port], || true);
    (server, db.url().replace(&format!(":{behind}/"), &format!(":{port}/")))
}

fn as_ourselves() -> Command {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", UNTIL_WE_END])
        .current_dir(KEYS.folder.to_string())
        .env_clear()
        .env("PATH", env::var_os("PATH").unwrap());
    shell
}

/// Gives the status line.
fn send(method: &str, port: u16, target: &str, body: &[u8]) -> String {
    send_over(TcpStream::connect(("127.0.0.1", port)).unwrap(), method, port, target, body)
}

fn send_over(mut stream: impl Read + Write, method: &str, port: u16, target: &str, body: &[u8]) -> String {
    let (length, mut status) = (body.len(), String::new());
    // Without this media type, SeaweedFS compresses a text, and is slow to unpack it for each reader.
    let kind = if method == "PUT" { "Content-Type: binary/octet-stream\r\n" } else { "" };
    let head = format!(
        "{method} {target} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nx-ms-blob-type: BlockBlob\r\n\
         {kind}Content-Length: {length}\r\n\r\n"
    );
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    BufReader::new(stream).read_line(&mut status).unwrap();
    status
}

pub fn change(method: &str, port: u16, target: &str, body: &[u8]) {
    let status = send(method, port, target, body);
    assert!(status.starts_with("HTTP/1.1 2"), "{method} {target}: {status}");
}

/// Anyone may write, and read in the bucket `public`. The key `reader` may read and list.
pub static SEAWEED: LazyLock<Server> = LazyLock::new(|| {
    let identities = serde_json::json!({"identities": [
        {"name": "anonymous", "actions": ["Write", "Read:public"]},
        {"name": "reader", "actions": ["Read", "List"], "credentials": [{"accessKey": "reader", "secretKey": PASSWORD}]},
    ]});
    let (weed, data) = (installed("seaweedfs/env/bin/weed"), Cluster::shared().folder());
    let mut line = format!(
        "-logtostderr=true server -master.telemetry=false -ip=127.0.0.1 -ip.bind=127.0.0.1 -dir={data} -s3 -s3.config={} \
         -s3.port.iceberg=0 -master.peers=none -volume.max=50 -volume.fileSizeLimitMB=4096 -volume.minFreeSpace=0 \
         -s3.localSocket={data}/s3 -filer.localSocket={data}/filer",
        KEYS.write("s3.json", identities.to_string())
    );
    let mut litter = String::new();
    let ports = ["s3", "filer", "master", "volume"].map(|part| {
        let (port, grpc) = (free_port(), free_port());
        line += &format!(" -{part}.port={port} -{part}.port.grpc={grpc}");
        litter += &format!(" /tmp/seaweedfs-{part}-grpc-{grpc}.sock");
        port
    });
    let mut shell = as_ourselves();
    shell.env("LITTER", litter);
    let (ports, keys) = ([&ports[..], &[free_port()]].concat(), &KEYS.folder);
    line += &format!(" -s3.port.https={} -s3.cert.file={keys}/tls.crt -s3.key.file={keys}/tls.key", ports[4]);
    let arguments: Vec<_> = [weed.to_str().unwrap()].into_iter().chain(line.split(' ')).collect();
    start("seaweedfs", shell, &arguments, &ports, || {
        ["lake", "public"].iter().all(|bucket| {
            send("POST", ports[1], &format!("/buckets/{bucket}/"), b"");
            send("PUT", ports[0], &format!("/{bucket}/ready.csv"), b"id,v\n1,ready\n").contains(" 200")
        })
    })
});

fn azurite(name: &str, more: &str) -> Server {
    let (program, port, mut shell) = (installed("azurite/node_modules/.bin/azurite-blob"), free_port(), as_ourselves());
    shell.env("AZURITE_ACCOUNTS", format!("acme:{AZURE_KEY}"));
    let line =
        format!("--disableTelemetry --blobHost 127.0.0.1 --blobPort {port} --inMemoryPersistence --silent {more}");
    let arguments: Vec<_> = [program.to_str().unwrap()].into_iter().chain(line.split_whitespace()).collect();
    start(name, shell, &arguments, &[port], || true)
}

pub static AZURITE: LazyLock<Server> = LazyLock::new(|| {
    let server = azurite("azurite", "");
    change("PUT", server.port, &format!("/acme/lake?restype=container&{AZURE_SAS}"), b"");
    server
});

/// It takes OAuth tokens, which it does only over TLS, and checks all of them but the signature. It has `lake/a.csv`.
pub fn azurite_with_oauth(content: &str) -> Server {
    let server = azurite("azurite_oauth", "--oauth basic --cert tls.crt --key tls.key");
    let mut tls = SslConnector::builder(SslMethod::tls()).unwrap();
    tls.set_ca_file(KEYS.folder.path("tls.crt")).unwrap();
    let (tls, port) = (tls.build(), server.port);
    for (target, body) in [("?restype=container&", ""), ("/a.csv?", content)] {
        let stream = tls.connect("127.0.0.1", TcpStream::connect(("127.0.0.1", port)).unwrap()).unwrap();
        let status = send_over(stream, "PUT", port, &format!("/acme/lake{target}{AZURE_SAS}"), body.as_bytes());
        assert!(status.contains(" 201"), "{status}");
    }
    server
}

pub static OPENSSH: LazyLock<Server> = LazyLock::new(|| {
    let (port, home) = (free_port(), &KEYS.folder);
    let settings = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {home}/other_key\nHostKey {home}/host_key\nPidFile none\nUsePAM no\n\
         AuthorizedKeysFile {home}/authorized\nStrictModes no\nPasswordAuthentication no\nMaxStartups 100\n\
         DisableForwarding yes\nSubsystem sftp internal-sftp\nForceCommand internal-sftp\n"
    );
    let arguments = [&*KEYS.copy("usr/sbin/sshd"), "-D", "-e", "-f", &KEYS.write("sshd.conf", settings)];
    // The account that it runs under may be closed to logins, so it gets a list of users of its own.
    let (mut shell, (uid, gid)) = (KEYS.shell(UNTIL_WE_END), KEYS.owner);
    shell.env("LD_PRELOAD", "libnss_wrapper.so");
    shell.env("NSS_WRAPPER_PASSWD", KEYS.write("passwd", format!("ana:x:{uid}:{gid}::{home}:/bin/sh\n")));
    shell.env("NSS_WRAPPER_GROUP", KEYS.write("group", format!("ana:x:{gid}:\n")));
    start("openssh", shell, &arguments, &[port], || true)
});

/// Each site has its own, since the limit on logins is for a user.
pub fn ftp_user() -> String {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    format!("user{}", NEXT.fetch_add(1, Ordering::Relaxed) % FTP_USERS)
}

/// Its ports are for plain FTP, implicit TLS and SFTP.
pub static PROFTPD: LazyLock<Server> = LazyLock::new(|| {
    let (ports @ [plain, tls, sftp], home) = ([(); 3].map(|()| free_port()), &KEYS.folder);
    let ((uid, gid), hash) = (KEYS.owner, KEYS.run(&format!("openssl passwd -1 {PASSWORD}")));
    KEYS.write(
        "users",
        (0..FTP_USERS).map(|n| format!("user{n}:{hash}:{uid}:{gid}::{home}:/bin/sh\n")).collect::<String>(),
    );
    let _ = ["tls", "sftp"].map(|module| KEYS.copy(&format!("usr/lib/proftpd/mod_{module}.so")));
    let settings = format!(
        "ModulePath {home}\nLoadModule mod_tls.c\nLoadModule mod_sftp.c\nDefaultAddress 127.0.0.1\nSocketBindTight on\n\
         UseIPv6 off\nUseReverseDNS off\nPort {plain}\nPidFile {home}/pid\nScoreboardFile {home}/scores\nDelayTable none\n\
         ControlsEngine off\nMaxClientsPerUser 2\n\
         <Global>\nUser {}\nGroup {}\nAuthOrder mod_auth_file.c\nAuthUserFile {home}/users\nRequireValidShell off\n\
         UseFtpUsers off\nWtmpLog off\nTransferLog none\nDelayEngine off\n</Global>\n\
         <VirtualHost 127.0.0.1>\nPort {tls}\nTLSEngine on\nTLSRequired on\nTLSOptions UseImplicitSSL\n\
         TLSRSACertificateFile {home}/tls.crt\nTLSRSACertificateKeyFile {home}/tls.key\n</VirtualHost>\n\
         <VirtualHost 127.0.0.1>\nPort {sftp}\nSFTPEngine on\nSFTPHostKey {home}/rsa_key\nSFTPAuthMethods password\n</VirtualHost>\n",
        KEYS.user,
        KEYS.run("id -gn"),
    );
    let arguments =
        [&*KEYS.copy("usr/sbin/proftpd"), "-n", "-S", "127.0.0.1", "-c", &KEYS.write("proftpd.conf", settings)];
    start("proftpd", KEYS.shell(UNTIL_WE_END), &arguments, &ports, || true)
});

/// As by default, it takes a transfer only if that resumes the login's TLS session.
pub static VSFTPD: LazyLock<Server> = LazyLock::new(|| {
    let (port, home) = (free_port(), &KEYS.folder);
    let settings = format!(
        "listen=YES\nlisten_address=127.0.0.1\nlisten_port={port}\nrun_as_launching_user=YES\nseccomp_sandbox=NO\n\
         anonymous_enable=YES\nanon_root={home}\nsecure_email_list_enable=YES\nemail_password_file={}\ndelay_failed_login=0\n\
         ssl_enable=YES\nallow_anon_ssl=YES\nforce_anon_logins_ssl=YES\nforce_anon_data_ssl=YES\nrequire_ssl_reuse=YES\n\
         rsa_cert_file={home}/tls.crt\nrsa_private_key_file={home}/tls.key\nmax_per_ip=0\nftp_username={}\n",
        KEYS.write("passwords", format!("{PASSWORD}\n")),
        KEYS.user
    );
    let arguments = [&*KEYS.copy("usr/sbin/vsftpd"), &KEYS.write("vsftpd.conf", settings)];
    start("vsftpd", KEYS.shell(UNTIL_WE_END), &arguments, &[port], || true)
});
