// Closes the namespace menu on Escape or on a click elsewhere, which a <details> element does not do itself.
(() => {
  const openMenu = () => document.querySelector(".menu[open]");
  addEventListener("keydown", (event) => {
    const menu = openMenu();
    if (!menu || event.key !== "Escape") return;
    menu.open = false;
    menu.querySelector("summary").focus();
  });
  addEventListener("click", (event) => {
    const menu = openMenu();
    if (menu && !menu.contains(event.target)) menu.open = false;
  });
})();
