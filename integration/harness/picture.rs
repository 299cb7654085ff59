//! Pictures that a sandbox has rendered, as pixels.

use super::{Sandbox, output_of};
use std::{fs, path::Path, process::Command};

#[derive(PartialEq)]
pub struct Picture {
    width: usize,
    pixels: Vec<[u8; 3]>,
}

impl Picture {
    /// The square or strip of that size that has this place in a grid.
    pub fn cell(&self, column: usize, row: usize, width: usize, height: usize) -> Self {
        let lines = self.pixels.chunks(self.width).skip(row * height).take(height);
        Self {
            width,
            pixels: lines
                .flat_map(|line| &line[column * width..][..width])
                .copied()
                .collect(),
        }
    }

    /// How much darker than white it is, in all.
    pub fn ink(&self) -> u64 {
        self.pixels
            .iter()
            .flatten()
            .map(|&channel| u64::from(255 - channel))
            .sum()
    }

    /// The part of the pixels, from 0 to 1, that have about this colour.
    pub fn share_of(&self, colour: [u8; 3]) -> f64 {
        let is_close = |pixel: &&[u8; 3]| pixel.iter().zip(colour).all(|(a, b)| a.abs_diff(b) < 40);
        self.pixels.iter().filter(is_close).count() as f64 / self.pixels.len() as f64
    }
}

impl Sandbox {
    /// An image, or that frame of a video.
    #[track_caller]
    pub fn picture(&self, file: &str, frame: usize) -> Picture {
        let width = self.sh(&format!(
            "ffmpeg -v error -y -i {file} -vf 'select=eq(n\\,{frame})' -frames:v 1 -pix_fmt rgb24 -f rawvideo tmp/pixels
             ffprobe -v error -select_streams v -show_entries stream=width -of default=nw=1:nk=1 {file}"
        ));
        let bytes = self.get("/files/raw?path=tmp/pixels").bytes;
        Picture {
            width: width.parse().unwrap(),
            pixels: bytes.as_chunks().0.to_vec(),
        }
    }

    /// Whether the part of a video that ffmpeg's options choose, such as `-t 3`, is louder than -40 dB.
    #[track_caller]
    pub fn has_sound(&self, file: &str, part: &str) -> bool {
        let report = self.sh(&format!("ffmpeg {part} -i {file} -vn -af volumedetect -f null - 2>&1"));
        let loudest = report.split_once("max_volume: ").unwrap().1.split(' ').next().unwrap();
        loudest.parse::<f64>().unwrap() > -40.0
    }

    /// Makes the project one composition, `Main`, of that size. `source` must define the component `Main`.
    pub fn write_scene(&self, width: usize, height: usize, source: &str) {
        let composition = format!(
            r#"<Composition id="Main" component={{Main}} width={{{width}}} height={{{height}}} fps={{30}} durationInFrames={{6}} />"#
        );
        self.write(
            "src/root.tsx",
            format!("import {{Composition}} from 'remotion';\n{source}\nexport const Root = () => {composition};\n"),
        );
    }

    /// Copies a folder of this repository into the project's `src`.
    pub fn write_project(&self, folder: &str) {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        for file in output_of(Command::new("find").args([".", "-type", "f"]).current_dir(&folder)).lines() {
            self.write(&format!("src/{file}"), fs::read(folder.join(file)).unwrap());
        }
    }

    /// The first frame of `Main`.
    #[track_caller]
    pub fn still(&self) -> Picture {
        self.exec(&["npx", "remotion", "still", "Main", "out/still.png"])
            .output(200);
        self.picture("out/still.png", 0)
    }
}
