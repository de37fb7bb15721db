use muster_wire::{Authority, Credentials, FrameReader, FrameWriter, Peer, Scope, quic};
use quinn::ConnectionError;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use tokio::runtime::Runtime;

struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Authority::create(folder.path(), "test").unwrap();
        Self(folder)
    }

    fn host(&self, name: &str, scope: Scope) -> Credentials {
        Authority::load(self.0.path()).unwrap().issue(&self.0.path().join(name), name, scope).unwrap()
    }
}

async fn dial(address: SocketAddr, own: &Credentials) -> Result<quinn::Connection, muster_wire::WireError> {
    quic::dial(&address.to_string(), Scope::Controller, own).await
}

fn loopback() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

async fn hosts_know_each_other(address: SocketAddr) {
    let site = Site::new();
    let server = quic::listen(address, &site.host("head", Scope::Controller)).unwrap();
    let node = site.host("gpu_01", Scope::Compute);
    let accept = async { server.accept().await.unwrap().await.unwrap() };
    let (near, far) = tokio::join!(dial(server.local_addr().unwrap(), &node), accept);
    let near = near.unwrap();
    let known =
        [&near, &far].map(|end| quic::peer(end).map(|Peer { name, scope, .. }| (name, scope)).unwrap());
    assert_eq!(known, [("head".into(), Scope::Controller), ("gpu_01".into(), Scope::Compute)]);

    FrameWriter::new(near.open_bi().await.unwrap().0).send("hello").await.unwrap();
    let mut reader = FrameReader::new(far.accept_bi().await.unwrap().1);
    assert_eq!(reader.read::<String>().await.unwrap().unwrap(), "hello");
}

#[tokio::test]
async fn hosts_know_each_other_over_ipv4() {
    hosts_know_each_other(loopback()).await;
}

#[tokio::test]
async fn hosts_know_each_other_over_ipv6() {
    match std::net::UdpSocket::bind("[::1]:0") {
        Ok(_) => hosts_know_each_other("[::1]:0".parse().unwrap()).await,
        Err(error) => eprintln!("skipped: this machine has no IPv6 loopback: {error}"),
    }
}

#[tokio::test]
async fn a_node_cannot_pose_as_the_controller() {
    let site = Site::new();
    let server = quic::listen(loopback(), &site.host("controller", Scope::Admin)).unwrap();
    let node = site.host("n1", Scope::Compute);
    let accept = async { server.accept().await.unwrap().await };
    let (near, far) = tokio::join!(dial(server.local_addr().unwrap(), &node), accept);
    assert!(near.is_err() && far.is_err());
}

#[tokio::test]
async fn a_certificate_from_another_authority_is_refused() {
    let (site, other) = (Site::new(), Site::new());
    let server = quic::listen(loopback(), &site.host("head", Scope::Controller)).unwrap();
    other.host("n1", Scope::Admin);
    std::fs::copy(site.0.path().join("ca.pem"), other.0.path().join("n1/ca.pem")).unwrap();
    let stranger = Credentials::load(&other.0.path().join("n1")).unwrap();
    let accept = async { server.accept().await.unwrap().await };
    assert!(tokio::join!(dial(server.local_addr().unwrap(), &stranger), accept).1.is_err());
}

#[tokio::test]
async fn an_expired_certificate_is_refused_at_either_end_and_a_renewal_needs_no_restart() {
    let site = Site::new();
    let (head, node) = (site.host("head", Scope::Controller), site.host("n1", Scope::Compute));
    let (authority, server) =
        (Authority::load(site.0.path()).unwrap(), quic::listen(loopback(), &head).unwrap());
    let connects = async || {
        let accept = async { server.accept().await.unwrap().await };
        let (near, far) = tokio::join!(dial(server.local_addr().unwrap(), &node), accept);
        near.is_ok() && far.is_ok()
    };
    for own in [&head, &node] {
        let yesterday = std::time::SystemTime::now() - std::time::Duration::from_hours(24);
        own.renew(&authority.certify_until(own.holder(), yesterday).unwrap()).unwrap();
        assert!(own.are_due() && !connects().await);
        own.renew(&authority.certify(own.holder()).unwrap()).unwrap();
        assert!(!own.are_due() && connects().await);
    }
    assert!(node.renew(&authority.certify(head.holder()).unwrap()).is_err());
}

#[tokio::test]
async fn a_host_may_hold_thousands_of_streams_open() {
    let site = Site::new();
    let server = quic::listen(loopback(), &site.host("head", Scope::Controller)).unwrap();
    let (address, node) = (server.local_addr().unwrap(), site.host("n1", Scope::Login));
    tokio::spawn(async move {
        let connection = server.accept().await.unwrap().await.unwrap();
        quic::serve_streams(&connection, async |mut writer, mut reader| {
            while let Some(number) = reader.read::<u32>().await? {
                writer.send(&number).await?;
            }
            Ok(())
        })
        .await
    });
    let (near, mut open) = (dial(address, &node).await.unwrap(), Vec::new());
    for number in 0..5000 {
        open.push(quic::open(&near, &number).await.unwrap());
    }
    assert_eq!(open[4999].1.read().await.unwrap(), Some(4999));
}

#[test]
fn a_key_that_others_can_read_is_refused() {
    let site = Site::new();
    site.host("n1", Scope::Compute);
    let folder = site.0.path().join("n1");
    std::fs::set_permissions(folder.join("key.pem"), PermissionsExt::from_mode(0o644)).unwrap();
    assert!(Credentials::load(&folder).err().unwrap().to_string().contains("chmod 600"));
}

#[test]
fn a_restarted_controller_resets_its_old_connections() {
    let site = Site::new();
    let (head, node) = (site.host("head", Scope::Controller), site.host("n1", Scope::Compute));
    let (first_life, nodes) = (Runtime::new().unwrap(), Runtime::new().unwrap());
    let server = first_life.block_on(async { quic::listen(loopback(), &head).unwrap() });
    let address = server.local_addr().unwrap();
    let accepted = first_life.spawn(async move { server.accept().await.unwrap().await.unwrap() });
    let near = nodes.block_on(dial(address, &node)).unwrap();
    let far = first_life.block_on(accepted).unwrap();
    nodes.block_on(async {
        FrameWriter::new(near.open_bi().await.unwrap().0).send("settled").await.unwrap();
        far.accept_bi().await.unwrap();
    });
    // With its runtime gone first, it says no goodbye.
    drop(first_life);
    drop(far);

    let second_life = Runtime::new().unwrap();
    let _server = second_life.block_on(async { quic::listen(address, &head).unwrap() });
    assert_eq!(nodes.block_on(near.closed()), ConnectionError::Reset);
}
