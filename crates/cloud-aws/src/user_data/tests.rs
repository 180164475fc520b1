//! Each setting, in each dialect of user data.

use super::*;
use std::io::Write;

#[test]
fn max_pods() {
    for (text, expected) in [
        ("/etc/eks/bootstrap.sh c --use-max-pods false --kubelet-extra-args '--max-pods=30'", Some(30)),
        ("/etc/eks/bootstrap.sh c --use-max-pods false", Some(110)),
        ("export USE_MAX_PODS=false", Some(110)),
        ("/etc/eks/bootstrap.sh c --use-max-pods true; cat /etc/eks/eni-max-pods.txt", None),
        ("spec:\n  kubelet:\n    config:\n      maxPods: 58\n", Some(58)),
        ("[settings.kubernetes]\n\"max-pods\" = 35\n", Some(35)),
        ("# --max-pods=1\n", None),
    ] {
        let bootstrap = Bootstrap::parse(text);
        assert_eq!((bootstrap.max_pods, bootstrap.unread.len()), (expected, 0), "{text}");
    }
}

#[test]
fn gzip_is_undone_and_a_broken_encoding_is_named() {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(b"kubelet --max-pods=30").unwrap();
    let zipped = encoder.finish().unwrap();
    let read = |bytes: &[u8]| Bootstrap::read(Some(&base64::prelude::BASE64_STANDARD.encode(bytes)));
    assert_eq!(read(&zipped).max_pods, Some(30));
    assert_eq!(read(&zipped[..15]).unread, ["its encoding"].into());
    assert_eq!(Bootstrap::read(None), Bootstrap::default());
}

#[test]
fn reservations() {
    for text in [
        "--kubelet-extra-args '--system-reserved=cpu=500m,memory=2Gi --system-reserved-cgroup=/system'",
        "systemReserved:\n  cpu: 500m\n  memory: 2Gi\nsystemReservedCgroup: /system\nkubeReserved: {}",
        r#"{"systemReserved": {"cpu": "0.5", "memory": "2Gi"}, "clusterDNS": []}"#,
        "[settings.kubernetes.system-reserved]\ncpu = \"500m\"\nmemory = \"2Gi\"\n[settings.other]\ncpu = 9",
        "jq '.systemReserved.cpu=\"500m\" | .systemReserved.memory=\"2Gi\"'",
    ] {
        let expected = Bootstrap { system_reserved: [(CPU, 500), (MEMORY, 2 << 30)].into(), ..Bootstrap::default() };
        assert_eq!(Bootstrap::parse(text), expected, "{text}");
    }
}

#[test]
fn eviction_thresholds() {
    for text in [
        "--eviction-hard=imagefs.available<15%,memory.available<1Gi,nodefs.available<5%",
        "evictionHard:\n  memory.available: 1Gi\n  nodefs.available: \"5%\"",
    ] {
        let Bootstrap { memory_eviction, disk_eviction, .. } = Bootstrap::parse(text);
        assert_eq!((memory_eviction, disk_eviction), (Some(Threshold::Bytes(1 << 30)), Some(Threshold::Percent(5.0))));
    }
}

#[test]
fn expressions() {
    let m5_large = Network { interfaces: 3, addresses_per_interface: 10 };
    for (text, expected) in [
        ("\"((default_enis - 1) * (ips_per_eni - 1)) + 2\"", Some(20)),
        ("max_pods - 2 - 3 * 2", Some(21)),
        ("'max_pods <= 25 ? max_pods : 25'", Some(25)),
        ("max_pods - 29", None),
        ("10 / (default_enis - 3)", None),
    ] {
        let expression = Bootstrap::parse(&format!("maxPodsExpression: {text}\n")).max_pods_expression.unwrap();
        assert_eq!(expression.max_pods(m5_large), expected, "{text}");
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let nested = format!("maxPodsExpression: {}", "(".repeat(100_000));
    for (text, setting) in [
        ("--max-pods=$PODS", "maxPods"),
        ("maxPodsExpression: math.least(max_pods, 110)", "maxPodsExpression"),
        (&nested, "maxPodsExpression"),
        ("--kube-reserved=memory=${MEMORY}Mi", "kubeReserved"),
        ("--system-reserved=$RESERVED", "systemReserved"),
        ("--eviction-hard=memory.available<200%", "evictionHard"),
        ("Content-Transfer-Encoding: base64\n\nAAAA", "a part in base64"),
    ] {
        assert_eq!(Bootstrap::parse(text), Bootstrap { unread: [setting].into(), ..Bootstrap::default() });
    }
}
