//! The loader reads the same locations, with secrets that stay on its side.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use pg_test::built;

use super::*;

#[test]
fn it_loads_a_file_and_stages_a_folder_from_every_kind_of_store() {
    use Kind::*;
    for kind in [S3, Gcs, Azure, Ftp, Ftps, Sftp, Drive, SharePoint, Box, Dropbox] {
        let (s, site) = (Story::on(Db::new().role("ana", &["etl_user"]), KEYED), Site::new(kind, &Cluster::shared()));
        let line = |(name, value): &(&str, String)| match name.ends_with("key") {
            true => format!("{name}_file = {}\n", s.folder.write(name, value)),
            false => format!("{name} = {value}\n"),
        };
        let lines: String = site.server.iter().chain(&site.mapping).map(line).collect();
        let secrets = s.folder.write("secrets", format!("[{}]\n{lines}", site.url));
        fs::set_permissions(&secrets, Permissions::from_mode(0o600)).unwrap();
        let run = |arguments: &[&str]| {
            let output = s.command(built("etl-loader")).args(arguments).args(["--secrets", &secrets]).output().unwrap();
            assert!(output.status.success(), "{kind:?}: {}", String::from_utf8_lossy(&output.stderr));
        };
        site.put("a.csv", row(1, "a")).put("b/c.csv", row(2, "c"));
        run(&["load", &format!("{}a.csv", site.url), "--into", "t"]);
        assert_eq!(s.t(), ["1|a"]);
        s.pipeline(&format!("etl.files({}, via_loader => true)", quote(&site.url)), "");
        run(&["run", "p", "--allow", &site.url]);
        assert_eq!(s.t(), ["1|a", "2|c"]);
    }
}
