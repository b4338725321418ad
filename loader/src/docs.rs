//! `etl-loader write-docs`: manual pages and shell completions, made from the command line's own definition.

use std::path::PathBuf;
use std::{fs, io};

use clap::{Args, Command};
use clap_complete::Shell;
use etl_fetch::{Fault, Result};

#[derive(Args)]
pub struct Docs {
    /// Such as /usr/local/share or ~/.local/share
    #[arg(value_name = "FOLDER")]
    share: PathBuf,
}

impl Docs {
    pub fn run(&self, command: Command) -> Result<()> {
        let failed = |error| format!("could not write under \"{}\": {error}", self.share.display());
        self.write(command).map_err(|error| Fault::Postgres(*b"58030").error(failed(error)))
    }

    fn write(&self, command: Command) -> io::Result<()> {
        let mut command = command.disable_help_subcommand(true);
        let folder = |name| fs::create_dir_all(self.share.join(name)).map(|()| self.share.join(name));
        for (shell, place, file) in [
            (Shell::Bash, "bash-completion/completions", "etl-loader"),
            (Shell::Zsh, "zsh/vendor-completions", "_etl-loader"),
            (Shell::Fish, "fish/vendor_completions.d", "etl-loader.fish"),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "etl-loader", &mut script);
            fs::write(folder(place)?.join(file), script)?;
        }
        clap_mangen::generate_to(command, folder("man/man1")?)
    }
}
