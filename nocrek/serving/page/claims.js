// Remembers which examples were made from each photo on the page, so that a correction can take them back.

import { detailsOf, saveVerdict, saveWord } from "./api.js";

const keyOf = ({ name, size, lastModified }) => `nocrek-claims ${name} ${size} ${lastModified}`;
const claimsOf = (file) => JSON.parse(localStorage.getItem(keyOf(file))) ?? [];
const area = ([left, top, right, bottom]) => Math.max(0, right - left) * Math.max(0, bottom - top);

function overlap(one, two) {
  const shared = area(one.map((edge, index) => (index < 2 ? Math.max : Math.min)(edge, two[index])));
  return shared / (area(one) + area(two) - shared);
}

export const forgetClaims = (file) => localStorage.removeItem(keyOf(file));

// Records that `photo` was saved in a word's `field` under `id`, and removes what that contradicts: the same thing
// as an example of another word, or in the other field of this one. Resolves to the replies of those removals.
export async function settleClaim(photo, name, field, id, isVerdict = false) {
  const claims = claimsOf(photo.file);
  localStorage.setItem(keyOf(photo.file), JSON.stringify([...claims, { name, field, id, isVerdict, box: photo.box }]));
  const removals = [];
  for (const old of claims) {
    const sameWord = old.name === name;
    // A box and a whole photo may well be two things, if they were given two names.
    const sameThing = old.box && photo.box ? overlap(old.box, photo.box) > 0.5 : sameWord || !(old.box || photo.box);
    const contradicts = sameWord ? old.field !== field : old.field === "photos" && field === "photos";
    if (!sameThing || !contradicts) continue;
    const details = await detailsOf(old.name);
    // The server has already replaced a verdict on the same word.
    const stands = old.isVerdict && !(sameWord && isVerdict) && details?.entry.verdicts.some((text) => text.includes(old.id));
    if (stands && !(sameWord && id === old.id)) removals.push(await saveVerdict(old.name, "forget", { file: photo.file }));
    else if (details?.[old.field].some((each) => each.id === old.id)) removals.push(await saveWord(old.name, { remove_photos: [old.id] }, "*"));
  }
  return removals;
}

// Says which other words lost the photo.
export function removalNotes(removals, name) {
  return removals.filter((removal) => removal.name !== name).map((removal) => `It is no longer an example of ${removal.name}.`);
}
