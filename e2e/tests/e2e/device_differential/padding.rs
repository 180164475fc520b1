//! Works round a fault of kube-scheduler 1.34 under `DRAConsumableCapacity`.
//!
//! After checking the capacity of the device that it has chosen, it checks again, but on the slice's nth device for a
//! request's nth. It may then refuse a device for another's lack of capacity, or crash if the slice is shorter. So each
//! slice starts with devices that pass any such check and that no class selects.

use serde_json::{Value, json};

/// No request of the random clusters gets more devices.
const PADDING_DEVICES: usize = 12;

pub fn pad_slices(objects: &mut [Value]) {
    for object in objects {
        let kind = object["kind"].clone();
        let spec = &mut object["spec"];
        if kind == "DeviceClass" {
            let is_real = json!({"cel": {"expression": "!has(device.attributes[device.driver].padding)"}});
            spec["selectors"].as_array_mut().unwrap().insert(0, is_real);
        } else if kind == "ResourceSlice" {
            // Names must differ among the slices of a pool.
            let first = spec["devices"][0]["name"].as_str().unwrap().to_owned();
            let ample = json!({"value": "1T"});
            let mut device = json!({
                "attributes": {"padding": {"bool": true}},
                "capacity": {"memory": ample, "bandwidth": ample, "queues": ample},
            });
            if spec["perDeviceNodeSelection"] == true {
                device["nodeName"] = json!("nowhere");
            }
            for number in 0..PADDING_DEVICES {
                device["name"] = json!(format!("before-{first}-{number}"));
                spec["devices"].as_array_mut().unwrap().insert(0, device.clone());
            }
        }
    }
}
