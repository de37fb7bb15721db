//! The first `muster.toml` of a development cluster.

use super::folder::STATE;
use anyhow::{Context, Result};
use muster_model::config::{Config, Controller, NodeGroup, Partition};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::ops::Range;
use std::path::Path;

/// Below the range that the kernel hands out, so that nothing takes the port while the controller is down.
const PORTS: Range<u16> = 10_000..32_000;

/// Gives the configuration, and notes on what of the site it leaves out.
pub fn make(site: Option<&Path>, ipv6: bool, controllers: u8) -> Result<(Config, Vec<String>)> {
    let (mut config, notes) = match site {
        Some(site) => emulation_of(site)?,
        None => (this_machine()?, Vec::new()),
    };
    let loopback = if ipv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
    config.state_dir = STATE.into();
    let mut ports = Vec::new();
    for number in 1..=controllers {
        let name =
            if number == 1 { Controller::NAME.into() } else { format!("{}-{number}", Controller::NAME) };
        // Held, so that no two get the same.
        let port = ports.push_mut(free_port(loopback)?);
        config.controller.members.insert(name, port.local_addr()?.to_string());
    }
    if controllers == 1 {
        config.controller.address = config.controller.members.pop_first().unwrap_or_default().1;
    }
    Ok((config, notes))
}

fn emulation_of(site: &Path) -> Result<(Config, Vec<String>)> {
    let read = muster_slurm::site::read(site)
        .with_context(|| format!("cannot use the site in {}", site.display()))?;
    let (mut config, mut notes) = (read.config, read.notes);
    for (name, plugin) in config.plugins.extract_if(.., |_, plugin| !plugin.grants.is_empty()) {
        let grants: Vec<_> = plugin.grants.iter().map(ToString::to_string).collect();
        notes.push(format!("plugin {name} is not set up, since it would need {}", grants.join(", ")));
    }
    Ok((config, notes))
}

fn this_machine() -> Result<Config> {
    let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let plain =
        host.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').next().filter(|name| !name.is_empty());
    Ok(Config {
        cluster: "dev".into(),
        nodes: vec![NodeGroup { names: plain.unwrap_or("localhost").into(), ..NodeGroup::default() }],
        partitions: vec![Partition {
            name: "main".into(),
            nodes: "ALL".into(),
            default: true,
            ..Partition::default()
        }],
        ..Config::default()
    })
}

fn free_port(ip: IpAddr) -> Result<UdpSocket> {
    let bind = || {
        // The dashboard takes the same number for TCP.
        let web = TcpListener::bind((ip, fastrand::u16(PORTS)))?;
        UdpSocket::bind(web.local_addr()?)
    };
    let socket = (0..100).fold(bind(), |bound, _| bound.or_else(|_| bind()));
    socket.with_context(|| format!("cannot bind a port on {ip}"))
}
