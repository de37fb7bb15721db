//! `muster token`.

use anyhow::{Context, Result, bail};
use muster_wire::{Client, IssuedToken, Reply, Request, TokenRequest};
use std::io::Write;

#[derive(clap::Args)]
pub struct Command {
    /// How long it lasts: a number with s, m, h or d, up to 366d
    #[arg(long, value_name = "TIME", default_value = "12h", value_parser = seconds)]
    lifetime: u32,
    /// It can look, and change nothing
    #[arg(long)]
    read_only: bool,
    /// Print a link that opens the dashboard with a read-only token
    #[arg(long, conflicts_with = "json")]
    link: bool,
    /// Print JSON, with `token`, `expires` and the API's `url`
    #[arg(long)]
    json: bool,
    /// End all your tokens, or as an administrator all of this user's
    #[arg(long, value_name = "USER", exclusive = true)]
    revoke: Option<Option<String>>,
}

fn seconds(text: &str) -> Result<u32, &'static str> {
    let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)];
    let in_unit = |(letter, size): (char, u32)| {
        text.to_lowercase().strip_suffix(letter)?.parse::<u32>().ok()?.checked_mul(size)
    };
    units.into_iter().find_map(in_unit).ok_or("it is a number with s, m, h or d, such as 90m")
}

impl Command {
    pub fn run(self) -> Result<()> {
        let ask = |request| crate::controllers::settle(Client::from_env()?.call(&Request::Token(request))?);
        if let Some(user) = self.revoke {
            let named = |name: &String| name.parse().ok().or_else(|| muster_slurm::uid_of_name(name));
            let uid = match &user {
                Some(name) => named(name).with_context(|| format!("there is no user {name}"))?,
                None => nix::unistd::geteuid().as_raw(),
            };
            return ask(TokenRequest::Revoke(uid)).map(drop);
        }
        let request = TokenRequest::Issue { seconds: self.lifetime, read_only: self.read_only || self.link };
        let Reply::Token(IssuedToken { token, expires, url }) = ask(request)? else {
            bail!("the controller answered another question")
        };
        let line = if self.link {
            format!(
                "{}/#token={token}",
                url.context("the controller serves no dashboard; see [web] in muster.toml, and its log")?
            )
        } else if self.json {
            serde_json::json!({ "token": token, "expires": expires.seconds(), "url": url }).to_string()
        } else {
            token
        };
        Ok(writeln!(std::io::stdout(), "{line}")?)
    }
}
